package objstore

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/user"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"
)

const defaultNameNodePort = "8020"

var (
	nameNodePattern = regexp.MustCompile(`^(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?$`)
	userPattern     = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._$-]{0,63}$`)
)

// hdfsLocation is what an hdfs:// URL says.
type hdfsLocation struct {
	nameNodes string // addresses with commas between them, a name service, or "" for the default file system
	dir       string
	user      string
}

// cutNameNodes takes the list of name nodes out of an hdfs:// URL, where a parser would see one bad host.
func cutNameNodes(raw string) (rest, nameNodes string) {
	scheme, after, ok := strings.Cut(raw, "://")
	if !ok || !strings.EqualFold(scheme, "hdfs") {
		return raw, ""
	}
	end := strings.IndexAny(after+"/", "/?#")
	return "hdfs://" + after[end:], after[:end]
}

func openHDFS(nameNodes string, u *url.URL) (Store, error) {
	for address := range strings.SplitSeq(nameNodes, ",") {
		if nameNodes != "" && !isNameNode(address) {
			return nil, errors.New("write the name nodes as hdfs://host:port,host:port/dir, or name a service of hdfs-site.xml in their place")
		}
	}
	h := &hdfsDir{hdfsLocation: hdfsLocation{nameNodes: nameNodes, dir: path.Clean("/" + u.Path)}}
	if h.dir == "/" || strings.Contains(h.dir, ":") {
		return nil, errors.New("a directory with no colon in its name must follow the name nodes, as in hdfs://namenode:8020/varve")
	}
	return treeStore{h}, parameters{"user": matchingParameter(userPattern, &h.user, "write the user as a name such as varve")}.parse(u)
}

func isNameNode(address string) bool {
	match := nameNodePattern.FindStringSubmatch(address)
	if match == nil {
		return false
	}
	port, err := strconv.ParseUint(cmp.Or(match[1], defaultNameNodePort), 10, 16)
	return err == nil && port > 0
}

// options joins the URL with Hadoop's configuration files and the environment.
func (l hdfsLocation) options() (hdfs.ClientOptions, error) {
	conf, err := hadoopconf.LoadFromEnvironment()
	if err != nil {
		return hdfs.ClientOptions{}, fmt.Errorf("read Hadoop's configuration: %w; correct it, or set HADOOP_CONF_DIR to another folder", err)
	}
	o := hdfs.ClientOptionsFromConf(conf)
	if o.KerberosClient != nil {
		return o, errors.New("hadoop.security.authentication is kerberos, and Varve has only simple authentication; use a cluster that allows it, or an S3 gateway")
	}
	if service := conf.NamenodesForNameservice(l.nameNodes); service != nil {
		o.Addresses = service
	} else if l.nameNodes != "" {
		o.Addresses = strings.Split(l.nameNodes, ",")
	}
	if len(o.Addresses) == 0 {
		return o, errors.New("no name node is known; put its address in the store's URL, or set HADOOP_CONF_DIR to a folder whose core-site.xml has fs.defaultFS")
	}
	for i, address := range o.Addresses {
		if _, _, err := net.SplitHostPort(address); err != nil {
			o.Addresses[i] = address + ":" + defaultNameNodePort
		}
	}
	if o.User, err = l.userName(); err != nil {
		return o, fmt.Errorf("%w; put user=NAME in the store's URL", err)
	}
	return o, nil
}

func (l hdfsLocation) userName() (string, error) {
	if name := cmp.Or(l.user, os.Getenv("HADOOP_USER_NAME")); name != "" {
		return name, nil
	}
	current, err := user.Current()
	if err != nil {
		return "", err
	}
	return current.Username, nil
}
