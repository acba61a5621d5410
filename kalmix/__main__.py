from kalmix.cli.app import main

main()
