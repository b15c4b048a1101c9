"""Times torch_multinomial beside its peers: python -m tools.benchmark --help"""
