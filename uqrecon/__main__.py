from uqrecon.cli import main

main()
