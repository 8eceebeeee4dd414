"""Reads users' tables from files, folders and objects in memory."""
