"""What people ask the service to do. The API and the console both call these."""
