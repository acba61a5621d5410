"""The live page and the replay report, which share their data format and their drawing code."""
