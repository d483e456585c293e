"""Who decides about sleep, this process or a service: what implements `Decider`."""
