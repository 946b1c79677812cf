from oxherd.cli import program

program()
