"""The web console. It holds no rules: each page calls the same operations as the API."""
