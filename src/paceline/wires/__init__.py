"""The HTTP clients that calls travel over. Each is a `Wire`, loaded only by whoever uses it."""
