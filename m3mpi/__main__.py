from m3mpi.cli.main import main

main()
