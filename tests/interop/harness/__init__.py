"""What the tests stand on: the processes, the SDK's clients, and the checks of a body."""
