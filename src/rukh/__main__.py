from rukh.cli import main

main(prog_name="rukh")
