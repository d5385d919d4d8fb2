from recloser.supervision.cli import main

main()
