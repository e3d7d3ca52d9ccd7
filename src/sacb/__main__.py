from sacb.cli import main

main()
