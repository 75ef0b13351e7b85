from stackqual.cli.main import main

main()
