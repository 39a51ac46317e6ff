"""What the tests are made of: real packages, servers and hosts, and a fake GPU driver."""
