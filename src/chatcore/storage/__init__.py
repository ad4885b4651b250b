"""Files on disk: atomic writes, locks, checksums, output manifests and protection of inputs."""
