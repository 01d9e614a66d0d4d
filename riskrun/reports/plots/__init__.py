"""Arrays in, image files out. Nothing here knows about runs or assessments.

Importing matplotlib is slow, so reports import these modules only when they draw.
"""
