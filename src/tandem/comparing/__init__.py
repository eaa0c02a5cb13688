"""`tandem compare`: arms over seeds, through the real stages, beside a workspace's own rounds."""
