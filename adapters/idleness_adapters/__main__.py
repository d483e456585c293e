from idleness_adapters.cli import main

main(prog_name="idleness")
