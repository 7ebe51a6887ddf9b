"""What a request used, read from its reply. Live calls and every reader of files share this."""
