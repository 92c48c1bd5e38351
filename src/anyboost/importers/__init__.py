"""Reading the models of other libraries, without those libraries.

Each reader gives a `peer.PeerModel`, which becomes a fitted estimator.
"""
