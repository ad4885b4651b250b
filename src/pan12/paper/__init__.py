"""`--preset paper`: the system of Peersman, Vaassen, Van Asch and Daelemans (PAN 2012)."""
