"""What responses teach about a pool."""
