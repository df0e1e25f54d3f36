"""The limits of the views of recent calls and of a server's log, which the gateway and its clients share."""

SLOW_SECONDS = 1.0
USUAL_CALLS = 100
USUAL_LINES = 200
MOST_ITEMS = 1000
