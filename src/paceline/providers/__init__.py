"""What requests and responses mean, provider by provider."""
