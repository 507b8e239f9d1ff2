"""What more than one test file needs, and the programs that tests run in child processes."""
