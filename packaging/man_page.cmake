# cmake -DLOWDOWN=PROGRAM -DSOURCE=FILE.md -DPAGE=NAME.SECTION -DVERSION=X -P man_page.cmake
cmake_policy(VERSION 3.21)
cmake_path(GET PAGE STEM name)
string(TOUPPER ${name} name)
string(REGEX MATCH ".$" section ${PAGE})
string(TIMESTAMP date "%Y-%m-%d" UTC)

# The title goes to the page's header, so the other headings move up a level.
file(READ ${SOURCE} text)
string(FIND "${text}" "\n" title_end)
string(SUBSTRING "${text}" ${title_end} -1 text)
string(REGEX REPLACE "\n#(#+ )" "\n\\1" text "${text}")
# A link to a neighbouring file leads nowhere from a terminal.
string(REGEX REPLACE "\\[([^]\n]+)\\]\\([^):]*\\)" "\\1" text "${text}")
file(WRITE ${PAGE}.md "${text}")

execute_process(COMMAND ${LOWDOWN} -s -Tman --out-no-smarty --parse-no-intraemph --parse-no-metadata --parse-no-super
                        -M title=${name} -M section=${section} -M date=${date} -M "source=rdmacg ${VERSION}" ${PAGE}.md
                OUTPUT_VARIABLE roff COMMAND_ERROR_IS_FATAL ANY)

string(REGEX MATCHALL "\n\\.SH\n[A-Za-z0-9 ,-]+" headings "${roff}")
foreach(heading IN LISTS headings)
  string(TOUPPER "${heading}" capitals)
  string(REPLACE "\n.SH\n" "\n.SH " capitals "${capitals}")
  string(REPLACE "${heading}\n" "${capitals}\n" roff "${roff}")
endforeach()
# A table's last column takes the spare width; by default every cell wraps at a third of the line.
string(REPLACE " expand allbox;" " allbox;" roff "${roff}")
string(REGEX REPLACE "(allbox;\n[^\n]*\n[^\n]*)\\.\n" "\\1x.\n" roff "${roff}")
# A cell of one word cannot wrap, so it sets its column's width.
string(REGEX REPLACE "T{\n([^ \n|]+)\nT}" "\\1" roff "${roff}")
string(REPLACE "\n.TE\n" "\n.TE\n.sp\n" roff "${roff}")
string(REPLACE "\\e|" "|" roff "${roff}")
# Terminals have no fixed-width font to switch to. Options must stay ASCII, and unbroken.
string(REGEX REPLACE "\\\\f(C|\\(CR)" "\\\\fB" roff "${roff}")
string(REGEX REPLACE "(\n\\.TH [^\n]*\n)" "\\1.nr HY 0\n.nh\n.ad l\n.char - \\\\-\n" roff "${roff}")
file(WRITE ${PAGE} "${roff}")
