from firetower_service.cli import main

main()
