from mcpfleet.apps.cli import main

main()
