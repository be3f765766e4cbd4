/* The cases of calls.c about programs and kernels. */

static void launches(void) {
  cl_mem data = counting();
  cl_kernel kernel = scale(data, 3), clone = MADE(clCloneKernel, kernel);
  OK(clSetKernelArg(kernel, 1, 4, &(int){1}));
  launch(queue, clone, N, NULL);
  for (int n = 0; n < 600; n++) launch(queue, kernel, N, NULL); /* more than a ring holds */
  launch(queue, kernel, 0, NULL);
  EACH(fetch(data), 604 * n);

  data = counting();
  launch(queue, scale(data, 0), 1021, NULL); /* a prime */
  OK(clEnqueueNDRangeKernel(queue, on(common(), "shape", data), 3, SIZES(2, 1, 4), SIZES(8, 6, 4),
                            SIZES(4, 2, 2), UNORDERED));
  EACH(fetch(data),
       n % 16 - 2u < 8 && n / 16 % 8 - 1u < 6 && n >= 512 ? 33 + n / 128 % 2 * 100 : n);

  kernel = on(common(), "mirror", data = counting());
  OK(clSetKernelArg(kernel, 1, 3, NULL));
  OK(clSetKernelArg(kernel, 2, 128 * sizeof(int), NULL));
  GIVES(516, INFO(cl_ulong, clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_LOCAL_MEM_SIZE));
  OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, SIZES(N), SIZES(128), UNORDERED));
  EACH(fetch(data), n ^ 127);

  launch(queue, kernel = on(common(), "wide", data), N, NULL);
  EACH(fetch(data), 512);
  size_t wave = INFO(size_t, clGetKernelSubGroupInfo, kernel, device,
                     CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, 8, SIZES(512));
  GIVES(INFO(cl_uint, clGetDeviceInfo, device, CL_DEVICE_WAVEFRONT_WIDTH_AMD), wave);
  GIVES(512 / wave, INFO(size_t, clGetKernelSubGroupInfo, kernel, device,
                         CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE, 16, SIZES(256, 2)));

  int large[2000] = {[1999] = 42};
  OK(clSetKernelArg(kernel = on(common(), "pick", data), 1, sizeof large, large));
  OK(clEnqueueTask(queue, kernel, UNORDERED));
  GIVES(42, *fetch(data));
}

static void bad_launches(void) {
  cl_mem data = counting();
  cl_kernel kernel = on(common(), "scale", data), mirror = on(common(), "mirror", data);
#define LAUNCH(kernel, ...) clEnqueueNDRangeKernel(queue, kernel, __VA_ARGS__, UNORDERED)
  GIVES(CL_INVALID_KERNEL_ARGS, LAUNCH(kernel, 1, NULL, SIZES(N), NULL));
  GIVES(CL_INVALID_ARG_INDEX, clSetKernelArg(kernel, 2, 4, numbers));
  GIVES(CL_INVALID_ARG_SIZE, clSetKernelArg(kernel, 1, 8, numbers));
  GIVES(CL_INVALID_ARG_VALUE, clSetKernelArg(kernel, 1, 4, NULL));
  GIVES(CL_INVALID_MEM_OBJECT, clSetKernelArg(kernel, 0, 8, &queue));
  GIVES(CL_INVALID_MEM_OBJECT, clSetKernelArg(kernel, 0, 8, numbers));
  GIVES(CL_INVALID_ARG_VALUE, clSetKernelArg(mirror, 1, 4, numbers));
  GIVES(CL_INVALID_ARG_SIZE, clSetKernelArg(mirror, 1, 0, NULL));
  OK(clSetKernelArg(kernel, 1, 4, numbers));
  GIVES(CL_INVALID_WORK_DIMENSION, LAUNCH(kernel, 4, NULL, SIZES(1, 1, 1, 1), NULL));
  GIVES(CL_INVALID_WORK_GROUP_SIZE, LAUNCH(kernel, 1, NULL, SIZES(100), SIZES(64)));
  GIVES(CL_INVALID_WORK_GROUP_SIZE, LAUNCH(kernel, 1, NULL, SIZES(N), SIZES(512)));
  GIVES(CL_INVALID_WORK_GROUP_SIZE, LAUNCH(kernel, 1, NULL, SIZES(N), SIZES(0)));
  GIVES(CL_INVALID_WORK_GROUP_SIZE,
        LAUNCH(on(common(), "wide", data), 1, NULL, SIZES(N), SIZES(64)));
  GIVES(CL_INVALID_GLOBAL_WORK_SIZE, LAUNCH(kernel, 1, NULL, SIZES(1ul << 32), NULL));
  GIVES(CL_INVALID_GLOBAL_OFFSET, LAUNCH(kernel, 1, SIZES(-1), SIZES(2), NULL));
  OK(clSetKernelArg(mirror, 1, 1, NULL));
  OK(clSetKernelArg(mirror, 2, -1, NULL));
  GIVES(CL_OUT_OF_RESOURCES, LAUNCH(mirror, 1, NULL, SIZES(N), NULL));
  cl_context other = MADE(clCreateContext, NULL, 1, &device, NULL, NULL);
  GIVES(CL_INVALID_CONTEXT,
        clEnqueueTask(MADE(clCreateCommandQueue, other, device, 0), kernel, UNORDERED));
  EACH(fetch(data), n);
  OK(clReleaseMemObject(data));
  GIVES(CL_INVALID_KERNEL_ARGS, LAUNCH(kernel, 1, NULL, SIZES(N), NULL));
}

static void count_build(cl_program program, void *count) { ++*(int *)count; }

/* By way of its binary. */
static cl_program reloaded(cl_program program) {
  size_t size = INFO(size_t, clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES);
  const unsigned char *binary = malloc(size);
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
  cl_int status;
  REFUSED(CL_INVALID_BINARY, clCreateProgramWithBinary, context, 1, &device, SIZES(size / 2),
          &binary, &status);
  GIVES(CL_INVALID_BINARY, status);
  return MADE(clCreateProgramWithBinary, context, 1, &device, &size, &binary, &status);
}

static void programs(void) {
  cl_program header = from_source("int twice(int);"),
             part = from_source("int twice(int x) { return 2 * x; }");
  cl_program user = from_source(
      "#include \"a/twice.h\"\n"
      "kernel void run(global int *restrict p) { p[get_global_id(0)] = twice(get_global_id(0)) + "
      "MORE; }");
  int builds = 0;
  OK(clCompileProgram(part, 0, NULL, NULL, 0, NULL, NULL, count_build, &builds));
  OK(clCompileProgram(user, 0, NULL, "-DMORE=5 -cl-kernel-arg-info", 1, &header,
                      (const char *[]){"a/twice.h"}, NULL, NULL));
  cl_program library =
      MADE(clLinkProgram, context, 0, NULL, "-create-library", 1, &part, count_build, &builds);
  GIVES(CL_PROGRAM_BINARY_TYPE_LIBRARY,
        INFO(cl_uint, clGetProgramBuildInfo, library, device, CL_PROGRAM_BINARY_TYPE));
  cl_program parts[] = {user, reloaded(library)};
  cl_program whole = reloaded(MADE(clLinkProgram, context, 0, NULL, NULL, 2, parts, NULL, NULL));
  OK(clBuildProgram(whole, 0, NULL, NULL, count_build, &builds));
  GIVES(3, builds);

  cl_mem data = counting();
  cl_kernel kernel = on(whole, "run", data);
  char name[8];
  OK(clGetKernelArgInfo(kernel, 0, CL_KERNEL_ARG_TYPE_NAME, sizeof name, name, NULL));
  REQUIRE(!strcmp(name, "int*"));
  GIVES(CL_KERNEL_ARG_TYPE_RESTRICT,
        INFO(cl_ulong, clGetKernelArgInfo, kernel, 0, CL_KERNEL_ARG_TYPE_QUALIFIER));
  GIVES(CL_INVALID_OPERATION, clBuildProgram(whole, 0, NULL, NULL, NULL, NULL));
  /* A launch keeps the code that it was given, though the program is built again. */
  cl_event gate = MADE(clCreateUserEvent, context);
  launch(queue, kernel, N, gate);
  OK(clReleaseKernel(kernel));
  OK(clBuildProgram(whole, 0, NULL, NULL, NULL, NULL));
  OK(clReleaseProgram(whole));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  EACH(fetch(data), 2 * n + 5);

  cl_int code;
  cl_program unlinked = clLinkProgram(context, 0, NULL, NULL, 1, &user, NULL, NULL, &code);
  GIVES(CL_LINK_PROGRAM_FAILURE, code);
  REQUIRE(strstr(build_log(unlinked), "twice"));
}

static void bad_programs(void) {
  cl_program program = from_source("kernel void broken(void) {\n  missing = 1;\n}");
  REFUSED(CL_INVALID_PROGRAM_EXECUTABLE, clCreateKernel, program, "broken");
  GIVES(CL_INVALID_BUILD_OPTIONS, clBuildProgram(program, 0, NULL, "-no-such-option", NULL, NULL));
  GIVES(CL_BUILD_PROGRAM_FAILURE, clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  GIVES(CL_BUILD_ERROR,
        INFO(cl_int, clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_STATUS));
  REQUIRE(strstr(build_log(program), ":2:3: error: use of undeclared identifier 'missing'"));
  REFUSED(CL_INVALID_OPERATION, clLinkProgram, context, 0, NULL, NULL, 1, &program, NULL, NULL);
  REFUSED(CL_INVALID_KERNEL_NAME, clCreateKernel, common(), "broken");
  REFUSED(CL_INVALID_VALUE, clCreateProgramWithSource, context, 1, (const char *[]){NULL}, NULL);
  REFUSED(CL_INVALID_VALUE, clCreateProgramWithSource, context, 1, (const char *[]){(char *)8},
          NULL);
  REFUSED(CL_OUT_OF_HOST_MEMORY, clCreateProgramWithSource, context, 1, &SOURCE, SIZES(1ul << 40));
  REFUSED(CL_INVALID_OPERATION, clCreateProgramWithIL, context, numbers, 4);
}

static void prints(void) {
  cl_program program =
      built("kernel void say(int x) { printf(\"%%s %d %v2hlf\\n\", x, (float2)(1, 2)); }");
  cl_kernel kernel = MADE(clCreateKernel, program, "say");
  printf("before\n");
  for (int x = 0; x < 2; x++) {
    OK(clSetKernelArg(kernel, 0, sizeof x, &x));
    launch(queue, kernel, 1, NULL);
  }
  OK(clFinish(queue));
  printf("after\n");
}

static void last_words(void) {
  cl_program program = built("kernel void die(void) { printf(\"dying\\n\"); __builtin_trap(); }");
  cl_command_queue doomed = new_queue(0);
  launch(doomed, MADE(clCreateKernel, program, "die"), 1, NULL);
  GIVES(CL_OUT_OF_RESOURCES, clFinish(doomed));
}

static void trap(void) {
  cl_mem data = counting();
  cl_command_queue doomed = new_queue(0);
  cl_event before = launch(doomed, scale(data, 1), N, NULL);
  cl_event failed = launch(doomed, MADE(clCreateKernel, common(), "trap"), 1, NULL);
  cl_event behind = launch(doomed, scale(data, 1), N, NULL),
           elsewhere = launch(new_queue(0), scale(data, 1), N, failed);
  GIVES(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST,
        clWaitForEvents(2, (cl_event[]){behind, elsewhere}));
  REQUIRE(STATUS(before) == CL_COMPLETE && STATUS(failed) < 0 && STATUS(behind) < 0 &&
          STATUS(elsewhere) < 0);
  REQUIRE(strstr(notice, "trap"));
  GIVES(CL_OUT_OF_RESOURCES, clFinish(doomed));
  launch(queue, scale(data, 1), N, NULL); /* other queues go on */
  EACH(fetch(data), 3 * n);
}

static void fault(void) {
  cl_mem data = counting();
  cl_event event = launch(queue, scale(data, 1), 4 * N, NULL);
  GIVES(CL_OUT_OF_RESOURCES, clEnqueueReadBuffer(queue, data, CL_TRUE, 0, 4, got, UNORDERED));
  GIVES(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, clWaitForEvents(1, &event));
  REQUIRE(STATUS(event) < 0 && strstr(notice, "memory fault"));
  event = launch(new_queue(0), scale(data, 1), N, NULL);
  GIVES(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, clWaitForEvents(1, &event));
  OK(clReleaseMemObject(data));
}

static void reset(void) {
  cl_command_queue lost = new_queue(CL_QUEUE_PROFILING_ENABLE);
  cl_mem data = counting();
  cl_event event = launch(lost, scale(data, 1), N, NULL);
  GIVES(CL_OUT_OF_RESOURCES, clFinish(lost));
  REQUIRE(STATUS(event) < 0 && strstr(notice, "reset"));
  OK(clReleaseMemObject(data) || clReleaseEvent(event) || clReleaseCommandQueue(lost));
}

/* It stays within the page, so only a check can see it. */
static void overrun(void) {
  launch(queue, scale(MADE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, 400, numbers), 1), 101,
         NULL);
  clFinish(queue);
}

static void no_compiler(void) {
  REQUIRE(!INFO(cl_bool, clGetDeviceInfo, device, CL_DEVICE_COMPILER_AVAILABLE));
  cl_program program = from_source(SOURCE);
  GIVES(CL_COMPILER_NOT_AVAILABLE, clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  REQUIRE(strstr(build_log(program), "clang"));
}

static void two_gpus(void) {
  cl_mem data = counting();
  cl_kernel kernel = scale(data, 2);
  cl_command_queue second = MADE(clCreateCommandQueue, context, devices[1], 0);
  launch(queue, kernel, N, launch(second, kernel, N, launch(queue, kernel, N, NULL)));
  EACH(fetch(data), 15 * n);
  size_t size;
  GIVES(CL_INVALID_DEVICE,
        clGetKernelWorkGroupInfo(kernel, NULL, CL_KERNEL_WORK_GROUP_SIZE, 8, &size, NULL));
}

static void *finish(void *nothing) { return clFinish(queue), NULL; }

static void leaves_running(void) {
  volatile int *flag = clSVMAlloc(context, CL_MEM_SVM_FINE_GRAIN_BUFFER, 4, 0);
  cl_kernel kernel = MADE(clCreateKernel, common(), "spin");
  OK(clSetKernelArgSVMPointer(kernel, 0, (void *)flag));
  *flag = 0;
  launch(queue, kernel, 1, NULL);
  launch(queue, kernel, 1, MADE(clCreateUserEvent, context));
  pthread_create(&(pthread_t){0}, NULL, finish, NULL);
  while (!*flag) usleep(1000);
}
