local place = KEYS[1]
for _, command in ipairs({
  { 'TIME' },
  { 'HGET', place, 'r' },
  { 'HEXISTS', place, 'r' },
  { 'HSET', place, 'r', '' },
  { 'HDEL', place, 'r' },
  { 'HINCRBY', place, 'n', '1' },
}) do
  if not redis.acl_check_cmd(unpack(command)) then return command[1] end
end
return false
