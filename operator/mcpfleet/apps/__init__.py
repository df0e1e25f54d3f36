"""The programs: the operator, the bridge, the commands, the console and the development cluster."""
