from oxherd.cli import main

main()
