"""What is stored, the states that it moves through, and when each workspace is due. Pure."""
