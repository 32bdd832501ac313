"""Policy, verdict, baseline file and sign-off."""
