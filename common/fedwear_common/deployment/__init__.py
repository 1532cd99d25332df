"""What a deployed server and its devices hand each other."""
