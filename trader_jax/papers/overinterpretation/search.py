# TEMP: delete this file.
USUAL_ENCODERS = dict.fromkeys(("codebert", "codebert_pair"), "microsoft/codebert-base")
