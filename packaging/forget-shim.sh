# shellcheck shell=sh
# Every program on the node would complain of a preload that is gone. A copy elsewhere is not ours.
shim='(^|[[:space:]:])((/usr)?/lib/)?librdmacg-shim\.so([[:space:]:]|$)'
if grep -qsE "$shim" /etc/ld.so.preload; then
  sed -E -i --follow-symlinks -e :again -e "s,$shim,\\1," -e 't again' -e 's/[[:space:]:]+$//' -e '/^$/d' /etc/ld.so.preload
  [ -s /etc/ld.so.preload ] || [ -L /etc/ld.so.preload ] || rm /etc/ld.so.preload
fi
