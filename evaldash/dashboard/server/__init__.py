"""The dashboard's HTTP server: start-up, authentication and authorization."""
