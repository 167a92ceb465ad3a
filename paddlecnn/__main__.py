from paddlecnn.cli.main import main

main(prog_name="paddlecnn")
