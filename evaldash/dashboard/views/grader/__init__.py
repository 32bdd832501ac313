"""The grader's agreement and the corrected scores, which Compare and Sign-off both show."""
