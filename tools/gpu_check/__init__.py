"""All that a GPU is needed for, in one run: tools/check_gpu --help"""
