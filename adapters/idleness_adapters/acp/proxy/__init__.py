"""`idleness run`: a stdio proxy that stops an idle agent and starts it again unnoticed.

Frames cross in `relay`, which has no opinion on sleep. `front` holds the client's messages back while it
wakes the agent, through `restore`. A keeper decides about sleep: `keeper` runs the controller here, and
`reporting` leaves the decision to a service.
"""
