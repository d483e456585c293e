"""Recording what an observer reads, and replaying it under any policy."""
