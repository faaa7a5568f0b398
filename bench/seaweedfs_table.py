"""Makes the table that SeaweedFS's cassandra2 store needs, on the loopback port given."""

import sys

from cassandra.cluster import Cluster

session = Cluster(["127.0.0.1"], port=int(sys.argv[1])).connect()
session.execute(
    "CREATE KEYSPACE IF NOT EXISTS seaweedfs WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"
)
session.execute(
    "CREATE TABLE IF NOT EXISTS seaweedfs.filemeta "
    "(dirhash bigint, directory varchar, name varchar, meta blob, PRIMARY KEY ((dirhash, directory), name))"
)
