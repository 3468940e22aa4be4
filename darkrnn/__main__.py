from darkrnn.cli import main

main()
