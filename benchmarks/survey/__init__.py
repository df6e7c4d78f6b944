"""Every feature through every interface, on small, large and awkward inputs."""
