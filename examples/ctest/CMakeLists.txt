# An ordinary HIP project. Nothing in it is there for Rukh.
cmake_minimum_required(VERSION 3.21)
project(reverse LANGUAGES CXX)

find_package(hip REQUIRED)
add_executable(reverse reverse.cpp)
target_link_libraries(reverse PRIVATE hip::device)
target_compile_options(reverse PRIVATE -gline-tables-only) # findings then have source lines

enable_testing()
add_test(NAME one_block COMMAND reverse 1)
add_test(NAME many_blocks COMMAND reverse 40)
