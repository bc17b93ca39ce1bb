from volley.launch.cli.main import main

main()
