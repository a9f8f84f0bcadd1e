from onemoment.cli import main

main()
