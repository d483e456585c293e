"""The gateway authenticates, wakes and relays. It holds nothing that another replica could not get again."""
