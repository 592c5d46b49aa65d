from pdp.cli.main import main

main()
