# Installs and uninstalls the build, and packs it as an archive that runs wherever it is unpacked.
PREFIX ?= /usr/local
LDCONFIG ?= PATH="$$PATH:/sbin:/usr/sbin" ldconfig

quoted = '$(subst ','\'',$(1))'
# Not every shell expands the ~ of PREFIX=~/x.
from_home = $(if $(filter ~ ~/%,$(firstword $(1))),$(HOME)$(subst <~,,<$(1)),$(1))
DESTINATION = $(call quoted,$(call from_home,$(DESTDIR))$(call from_home,$(PREFIX)))

.PHONY: install uninstall dist
install dist: $(LIBRARY) $(PROGRAM) include/gpushim.h docs/gpushim.1

# Copies the build under the folder $(1), which is already quoted for the shell.
define lay_out
install -D -m 755 $(PROGRAM) $(1)/bin/gpushim
install -D -m 644 $(LIBRARY) $(1)/lib/libgpushim.so
rm -f $(1)/lib/gpushim/*.so*
install -D -m 644 -t $(1)/lib/gpushim $(BUNDLE)/*.so*
install -D -m 644 include/gpushim.h $(1)/include/gpushim.h
install -D -m 644 docs/gpushim.1 $(1)/share/man/man1/gpushim.1
endef

# A shell condition: this is a real installation, by root, into a folder that the loader's cache covers.
loader_cache_applies = test -z $(call quoted,$(DESTDIR)) && test "$$(id -u)" = 0 && \
    $(LDCONFIG) -vNX 2>/dev/null | sed -n 's|^\(/[^:]*\):.*|\1|p' | xargs -r -d '\n' realpath -q | \
    grep -qFx "$$(realpath -m $(DESTINATION)/lib)"

install:
	$(call lay_out,$(DESTINATION))
	@if $(loader_cache_applies); then $(LDCONFIG); elif test -z $(call quoted,$(DESTDIR)); then \
	    echo "For a bare LD_PRELOAD=libgpushim.so, add" $(DESTINATION)/lib "to LD_LIBRARY_PATH."; fi

uninstall:
	rm -f $(addprefix $(DESTINATION)/,bin/gpushim lib/libgpushim.so lib/gpushim/*.so* include/gpushim.h \
	    share/man/man1/gpushim.1)
	@if test -d $(DESTINATION)/lib/gpushim; then rmdir --ignore-fail-on-non-empty $(DESTINATION)/lib/gpushim; fi
	@if $(loader_cache_applies); then $(LDCONFIG); fi

DIST_NAME = gpushim-$(VERSION)-linux-$(shell uname -m)
DIST_TREE = $(BUILD)/dist/$(DIST_NAME)
DIST_DOCS = $(DIST_TREE)/share/doc/gpushim
COMPILED_IN = $(shell $(CC) -print-file-name=libiberty.a) /usr/include/uthash.h

# Where /lib is a link to /usr/lib, dpkg may know a file under either name. Debian's copyright files cite the
# common licences and don't repeat them, so those come along.
dist:
	rm -rf $(DIST_TREE)
	$(call lay_out,$(DIST_TREE))
	install -D -m 644 -t $(DIST_DOCS) $(wildcard README.md LICENSE* docs/*.md)
	@mkdir $(DIST_DOCS)/notices
	@set -e; for file in $$(cut -d ' ' -f 2 $(BUNDLE)/*.origins) $(COMPILED_IN); do \
	    file=$$(realpath $$file); \
	    package=$$(dpkg-query -S $$file $${file#/usr} 2>/dev/null | sed -n '1s/: .*//p'); \
	    test -n "$$package" || { echo "No package owns $$file, so its notice can't be included." >&2; exit 1; }; \
	    install -m 644 /usr/share/doc/$${package%:*}/copyright $(DIST_DOCS)/notices/$${package%:*}.copyright; \
	    dpkg-query -W -f '$${Package}: from the source package $${source:Package} $${source:Version}\n' $$package; \
	done >$(BUILD)/dist/packages
	@set -e; for licence in $$(grep -oh '/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]' \
	                           $(DIST_DOCS)/notices/*.copyright | sort -u); do \
	    install -m 644 $$licence $(DIST_DOCS)/notices/; \
	done
	@{ . /etc/os-release; echo "The libraries in this archive come from these packages of $$PRETTY_NAME."; \
	   echo "Those in lib/gpushim differ from the originals only in their names and search paths."; echo; \
	   sort -u $(BUILD)/dist/packages; } >$(DIST_DOCS)/notices/README
	tar -czf $(BUILD)/$(DIST_NAME).tar.gz --sort=name --owner=0 --group=0 --mode=go+rX -C $(BUILD)/dist $(DIST_NAME)
	@echo "$(BUILD)/$(DIST_NAME).tar.gz needs glibc $$(objdump -p $(PROGRAM) $(LIBRARY) $(BUNDLE)/*.so* | \
	    sed -n 's/.* GLIBC_\([0-9.]*\)$$/\1/p' | sort -V | tail -n 1) or later."
