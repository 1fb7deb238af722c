"""From the paths that a user gives to a list of inputs."""
